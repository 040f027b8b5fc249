engine_sources += files(
  'collectives.c',
  'open_close.c',
  'peer_address.c',
  'rx_conn.c',
  'tx_conn.c',
)
