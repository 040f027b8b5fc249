engine_sources += files(
  'nvml.c',
  'paths.c',
  'site.c',
)
