subdir('cuda')
subdir('host')
