engine_sources += files('address.c', 'listener.c', 'tcp.c')
