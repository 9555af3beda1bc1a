a
B x
c
