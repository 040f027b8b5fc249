engine_sources += files('card.c', 'choice.c', 'fast_fabric.c', 'framer.c', 'net.c',
                        'peers.c', 'pump.c', 'tcp_carrier.c')
