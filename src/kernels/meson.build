subdir('host')
