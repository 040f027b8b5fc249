api_deps = [nvidia_headers, reference, rig_machines, cmocka, system_deps]
api_harness = static_library(
  'api_harness',
  'batch.c', 'board.c', 'buffers.c', 'call.c', 'crew.c', 'driver.c', 'gpu.c', 'place.c', 'rank.c',
  'rescue.c', 'world.c',
  dependencies: api_deps)

# Only compiled here: tools/gpu-test links it to the CUDA runtime and to either library.
static_library('dropin', 'dropin.c', dependencies: nvidia_headers)

api = executable(
  'api',
  'main.c', 'cases.c', 'family.c', 'registered.c', 'trouble.c', 'windows.c',
  'cases_arguments.c', 'cases_arithmetic.c', 'cases_collectives.c', 'cases_config.c',
  'cases_direct.c', 'cases_family.c', 'cases_faults.c', 'cases_graphs.c', 'cases_groups.c',
  'cases_gates.c', 'cases_hosts.c', 'cases_leaks.c', 'cases_lifetime.c', 'cases_loss.c', 'cases_mismatch.c',
  'cases_network.c',
  'cases_nonblocking.c', 'cases_register.c', 'cases_scale.c', 'cases_setup.c', 'cases_stall.c',
  'cases_overlap.c', 'cases_pool.c', 'cases_sms.c', 'cases_streams.c', 'cases_window.c',
  'cases_engines.c',
  'client.c', 'cases_client_megatron.c', 'cases_client_sglang.c', 'cases_client_torch.c',
  'cases_client_torch_recovery.c', 'cases_client_vllm.c',
  link_with: [api_harness, libnccl], dependencies: api_deps)
api_logging = executable('logging', 'logging.c',
                         link_with: [api_harness, libnccl], dependencies: api_deps)

# The worlds are in world.c.
foreach ranks : ['2', '3', '4', '64']
  test('api_' + ranks + '_ranks', api, args: 'host-*-' + ranks, timeout: 300,
       suite: ranks == '64' ? ['host', 'large'] : 'host')
endforeach
test('api_huge', api, args: 'host-huge-processes', suite: 'host', timeout: 600, is_parallel: false)

side_by_side = find_program('side_by_side.sh')
test('api_faults', side_by_side, args: [api, 'host-faults-[!c]*'], suite: 'host', timeout: 300)
test('api_faults_crowd', api, args: 'host-faults-crowd', suite: ['host', 'large'], timeout: 300)

# Many hosts.
test('api_tcp_2x2', api, args: 'host-tcp-2x2', suite: 'host', timeout: 300)
test('api_tcp_zcopy', api, args: 'host-tcp-zcopy*', suite: 'host', timeout: 300)
# A program that has loaded libssl itself, as Python has, must still tell its peers that it exits.
if get_option('b_sanitize') == 'none'
  test('api_encrypted_exit', api, args: ['--case', 'loss_by_exit_before_a_send', 'host-faults-tcp'],
       env: {'LD_PRELOAD': 'libssl.so.3', 'WEFT_KEY_FILE': meson.current_source_dir() / 'key.txt'},
       suite: 'host', timeout: 300)
endif
test('api_double', api, args: 'host-double-*', suite: 'host', timeout: 300)
test('api_plugin', api, args: 'host-plugin-v*', suite: 'host', timeout: 300)
foreach layout : ['3+1', 'interleaved', 'singles', 'threads', 'grouped', 'eleven', '4+2+1+1',
                  '3+5+2', 'two-levels', '32x8', 'pool', 'pool-7x8', 'no-shm']
  test('api_tcp_' + layout, api, args: ['--watchdog', '120', 'host-tcp-' + layout],
       suite: 'layouts', timeout: 300)
endforeach
namespaces = find_program('namespaces.sh')
foreach scene : ['plain', 'faults', 'unroutable', 'ipv6', 'routed', 'link-local', 'loopback',
                 'one-host-id', 'tiny-shm', 'full-shm']
  test('api_netns_' + scene, namespaces, args: [api, scene], suite: 'namespaces', timeout: 300)
endforeach
rxe_vm = find_program('../vm/rxe-vm')
in_guest = [api, '--watchdog', '120', '--max-kills', '1']
test('api_rxe_guest', rxe_vm, args: [in_guest, 'host-rxe-guest'], suite: 'guest', timeout: 660)
test('api_rxe_pair', rxe_vm, args: ['--pair', in_guest, 'host-rxe-pair'],
     env: ['RXE_VM_RAILS=1', 'RXE_VM_CPUS=1'], suite: 'guest', timeout: 660)

test('api_gpu', api, args: 'gpu-*', suite: 'gpu', timeout: 900, is_parallel: false)
test('api_logging', api_logging, suite: 'host', timeout: 120)

sanitizer_runtimes = get_option('b_sanitize') == 'none' ? [] : ['lib[a-z]*san|libm|libgcc_s']
test('library_file', find_program('library.sh'), args: [libnccl, sanitizer_runtimes], suite: 'host')
