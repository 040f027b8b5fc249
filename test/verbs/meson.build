subdir('double')

verbs_rig = static_library('verbs_rig', 'rig.c', dependencies: [engine, cmocka])
on_double = {'LD_LIBRARY_PATH': verbs_double_dir, 'WEFT_VERBS_DOUBLE': 'double0; double1'}

verbs_programs = {}
foreach name : ['selection', 'carrier', 'hardware', 'paths']
  program = executable('test_verbs_' + name, 'test_@0@.c'.format(name),
                       link_with: [verbs_rig, unit_support], dependencies: [engine, cmocka])
  test('verbs_' + name, program, env: on_double, depends: verbs_double, suite: 'verbs',
       timeout: 120)
  verbs_programs += {name: program}
endforeach

test('verbs_contract', net_programs['contract'], env: on_double + {'NCCL_NET': 'IB'},
     depends: verbs_double, suite: 'verbs', timeout: 120)
foreach name, program : window_programs
  test('verbs_' + name, program,
       env: on_double + {'NCCL_NET': 'IB', 'WEFT_VERBS_DOUBLE': 'double0 memlock=60000000'},
       depends: verbs_double, suite: 'verbs', timeout: 120)
endforeach

test('launch_gpudirect',
     executable('test_gpudirect', '../launch/test_gpudirect.c',
                link_with: [launch_job, unit_support, libnccl, mock_cuda],
                dependencies: [engine, cmocka]),
     env: on_double, depends: verbs_double, suite: 'launch', timeout: 120)

test('verbs_rxe_two_ports', rxe_vm, args: ['--pair', files('../vm/two_ports.sh'), weft_tool],
     env: ['RXE_VM_CPUS=1'], depends: libnccl, suite: 'guest', timeout: 660)
test('verbs_silent_sockets', find_program('silent_sockets.sh'), args: weft_tool, env: on_double,
     depends: [verbs_double, libnccl], suite: 'namespaces', timeout: 120)
