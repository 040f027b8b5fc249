net_support = static_library('net_support', 'ends.c', 'mock.c', dependencies: [engine, cmocka])

net_programs = {}
foreach name : ['carrier_select', 'contract', 'endpoint', 'frames', 'interfaces', 'll_credits',
                'silence', 'stripe_balance', 'stripes', 'tls']
  program = executable('test_net_' + name, 'test_@0@.c'.format(name),
                       link_with: [net_support, unit_support], dependencies: [engine, cmocka])
  test('net_' + name, program, suite: 'net', timeout: 120)
  net_programs += {name: program}
endforeach

# These run on the other carriers too.
window_programs = {}
foreach name : ['one_sided', 'window_inputs', 'gpu_rings']
  program = executable('test_net_' + name, 'test_@0@.c'.format(name), 'window_pair.c',
                       link_with: unit_support, dependencies: [engine, cmocka])
  test('net_' + name, program, suite: 'net', timeout: 120)
  window_programs += {name: program}
endforeach
