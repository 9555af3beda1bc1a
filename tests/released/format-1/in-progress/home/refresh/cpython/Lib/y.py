a
<<<<<<< revision
B
||||||| base
b
=======
y
>>>>>>> patch
c
