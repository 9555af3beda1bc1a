a
y
c
