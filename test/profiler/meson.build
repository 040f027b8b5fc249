test('debug_subsys',
     executable('test_debug_subsys', 'test_debug_subsys.c', link_with: unit_support,
                dependencies: [engine, cmocka]),
     suite: 'unit')

profiler_doubles = []
foreach version : ['1', '2', '3', '4', '5', '6', '7']
  profiler_doubles += shared_module('nccl-profiler-v' + version, 'double.c',
                                    c_args: '-DVERSION=' + version, dependencies: system_deps)
endforeach
profiler_support = static_library('profiler_support', 'host_ranks.c', 'seen.c',
                                  c_args: '-DDOUBLES="@0@"'.format(meson.current_build_dir()),
                                  dependencies: [engine, cmocka])

profiler_env = environment({'TSAN_OPTIONS': 'atexit_sleep_ms=0'})
profiler_env.prepend('LD_LIBRARY_PATH', meson.current_build_dir())
foreach name : ['plugin_events', 'plugin_loading', 'call_log']
  test('profiler_' + name,
       executable('test_' + name, 'test_@0@.c'.format(name),
                  link_with: [profiler_support, unit_support, libnccl],
                  dependencies: [engine, cmocka]),
       env: profiler_env, depends: profiler_doubles,
       suite: name == 'plugin_events' ? ['profiler', 'race'] : 'profiler', timeout: 120)
endforeach

test('profiler_gpu_events',
     executable('test_gpu_events', 'test_gpu_events.c',
                link_with: [launch_job, profiler_support, unit_support, libnccl, mock_cuda],
                dependencies: [engine, cmocka]),
     env: profiler_env, depends: profiler_doubles, suite: ['profiler', 'race'], timeout: 120)

# The tool is built with NVTX's own headers, which the library does not need.
if cc.has_header_symbol('nvtx3/nvToolsExtPayload.h', 'NVTX_PAYLOAD_SCHEMA_ID_STATIC_START',
                        args: header_args)
  nvtx_double = shared_module('nvtx-double', 'nvtx_double.c', c_args: '-UNDEBUG',
                              dependencies: [nvidia_headers, system_deps])
  test('profiler_nvtx',
       executable('test_nvtx', 'test_nvtx.c',
                  c_args: '-DNVTX_DOUBLE="@0@"'.format(nvtx_double.full_path()),
                  link_with: [profiler_support, unit_support, libnccl],
                  dependencies: [engine, cmocka]),
       env: profiler_env, depends: nvtx_double, suite: ['profiler', 'race'], timeout: 120)
else
  test('profiler_nvtx', find_program('bash'), suite: 'profiler',
       args: ['-c', 'source "$1" && skip "the CUDA Toolkit has no NVTX headers of release 13"',
              'profiler_nvtx', files('../skip.sh')])
endif
