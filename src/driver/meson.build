engine_sources += files(
  'cuda.c',
  'device.c',
  'pointer_check.c',
  'sm_count.c',
)
