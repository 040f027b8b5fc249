engine_sources += files('reduce_avx2.c', 'reduce_avx512.c', 'isa.c', 'reduce_portable.c', 'reduce.c')
