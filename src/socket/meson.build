engine_sources += files('address.c', 'dialler.c', 'listener.c', 'tcp.c')
