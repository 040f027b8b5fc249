subdir('double')
