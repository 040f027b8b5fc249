engine_sources += files(
  'acceptor.c',
  'address.c',
  'connector.c',
  'event_loop.c',
  'framed_conn.c',
  'confirmed_addresses.c',
  'socket_owner.c',
  'tcp.c',
  'unix_server.c',
)
