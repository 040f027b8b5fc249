engine_sources += files(
  'deliver_kernel.c',
  'gpu.c',
  'host.c',
  'inbound_ring.c',
  'proxy_puts.c',
  'proxy_setup.c',
  'run_calls.c',
  'signal_table_setup.c',
  'setup_allgather.c',
  'verbs_deregister_guard.c',
  'window_register.c',
)
