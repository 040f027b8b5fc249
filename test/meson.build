subdir('unit')
subdir('kernels')
subdir('sim')
subdir('api')
