engine_sources += files('avx2.c', 'avx512.c', 'fold.c', 'isa.c', 'portable.c')
