a
z
c
