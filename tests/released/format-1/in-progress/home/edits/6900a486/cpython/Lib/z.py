a
edited
c
