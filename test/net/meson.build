net_support = static_library('net_support', 'ends.c', 'mock.c', dependencies: [engine, cmocka])

net_programs = {}
foreach name : ['carrier_select', 'contract', 'endpoint', 'frames', 'interfaces', 'll_credits',
                'one_sided', 'silence', 'stripe_balance', 'stripes', 'tls']
  program = executable('test_net_' + name, 'test_@0@.c'.format(name),
                       link_with: [net_support, unit_support], dependencies: [engine, cmocka])
  test('net_' + name, program, suite: 'net', timeout: 120)
  net_programs += {name: program}
endforeach
