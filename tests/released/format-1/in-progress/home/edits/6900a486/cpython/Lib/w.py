a
w
c
