engine_sources += files(
  'export_import.c',
  'gpu_region.c',
  'mem_alloc.c',
  'mem_alloc_host.c',
  'pinned_buffer.c',
  'region.c',
  'remap.c',
  'shm.c',
)
