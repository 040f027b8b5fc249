api_deps = [nvidia_headers, reference, cmocka, system_deps]
api_harness = static_library(
  'api_harness',
  'batch.c', 'board.c', 'buffers.c', 'call.c', 'crew.c', 'driver.c', 'gpu.c', 'rank.c', 'world.c',
  dependencies: api_deps)

# Only compiled here: tools/gpu-test links it to the CUDA runtime and to either library.
static_library('dropin', 'dropin.c', dependencies: nvidia_headers)

api = executable(
  'api',
  'main.c', 'cases.c', 'cases_arguments.c', 'cases_arithmetic.c', 'cases_collectives.c',
  'cases_graphs.c', 'cases_groups.c', 'cases_lifetime.c', 'cases_scale.c', 'cases_setup.c',
  'cases_streams.c',
  link_with: [api_harness, libnccl], dependencies: api_deps)
api_logging = executable('logging', 'logging.c',
                         link_with: [api_harness, libnccl], dependencies: api_deps)

# The worlds are in world.c.
foreach ranks : ['2', '3', '4', '64']
  test('api_' + ranks + '_ranks', api, args: 'host-*-' + ranks, suite: 'host', timeout: 300)
endforeach
test('api_huge', api, args: 'host-huge-*', suite: 'host', timeout: 600, is_parallel: false)
test('api_gpu', api, args: 'gpu-*', suite: 'gpu', timeout: 900, is_parallel: false)
test('api_logging', api_logging, suite: 'host', timeout: 120)

sanitizer_runtimes = get_option('b_sanitize') == 'none' ? [] : ['lib[a-z]*san|libm|libgcc_s']
test('library_file', find_program('library.sh'), args: [libnccl, sanitizer_runtimes], suite: 'host')
