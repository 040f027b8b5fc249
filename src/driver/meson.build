engine_sources += files('cuda.c', 'device.c')
