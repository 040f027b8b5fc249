engine_sources += files('fold.c', 'isa.c', 'portable.c')
if host_machine.cpu_family() == 'x86_64'
  engine_sources += files('avx2.c', 'avx512.c')
endif
