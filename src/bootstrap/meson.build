engine_sources += files('address.c', 'bootstrap.c', 'dial.c', 'id.c', 'link.c', 'listener.c',
                        'meeting.c', 'root.c', 'tcp.c')
