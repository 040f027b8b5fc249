chaos_deps = [api_deps, declare_dependency(include_directories: '../api'),
              cc.find_library('rt', required: false)]
chaos_support = static_library('chaos_support', 'holdings.c', 'pool.c', dependencies: chaos_deps)

chaos = executable('chaos', 'main.c', 'play.c', 'plot.c', 'run.c', 'script.c',
                   link_with: [chaos_support, api_harness, libnccl], dependencies: chaos_deps)
test('chaos', chaos, args: ['--runs', '34', '--jobs', '17', 'host-shm', 'host-tcp'], suite: 'host',
     timeout: 300)

outages = executable('outages', 'outages.c', 'outage_job.c',
                     link_with: [chaos_support, api_harness, libnccl], dependencies: chaos_deps)
test('outages', outages, args: ['--runs', '12', '--jobs', '12', '--faults', '2', '--longest', '2'],
     depends: verbs_double, suite: 'namespaces', timeout: 300)

# A guest is slow to boot, so the test of the verbs carrier shares this one.
test('verbs_carrier_and_chaos_in_guest', rxe_vm,
     args: ['sh', '-c', '"$0" && "$1" --seed 13 --runs 2 --jobs 2 --watchdog 240 host-rdma',
            verbs_programs['carrier'], chaos],
     suite: 'guest', timeout: 600)

wraps = []
foreach name : ['malloc', 'calloc', 'aligned_alloc', 'strdup', 'realloc', 'reallocarray', 'free',
                'mmap64', 'munmap', 'pthread_create', 'fopen64', 'opendir', 'open64', 'stat64',
                'fstat64', 'fcntl64', 'memfd_create', 'ftruncate64', 'fallocate64', 'madvise',
                'getrandom', 'gethostname', 'getifaddrs', 'eventfd', 'timerfd_create',
                'epoll_create1', 'epoll_ctl', 'poll', 'ppoll', 'socket', 'bind', 'listen', 'connect',
                'accept4', 'getsockname', 'getpeername', 'setsockopt', 'send',
                'sendmsg', 'recv', 'recvmsg']
  wraps += '-Wl,--wrap=' + name
endforeach
fragile = shared_library('fragile', 'fragile.c', objects: libnccl.extract_all_objects(recursive: false),
                         link_with: engine_library, link_args: wraps, dependencies: system_deps)
hard_init = executable('hard_init', 'hard_init.c', 'hardships.c',
                       link_with: [chaos_support, api_harness, fragile], dependencies: chaos_deps)
test('hard_init', hard_init, args: 'host-*', depends: verbs_double, suite: ['host', 'large'],
     timeout: 300)
test('hard_init_gpu', hard_init, args: 'gpu-*', suite: 'gpu', timeout: 300, is_parallel: false)
test('chaos_gpu', chaos, args: ['--runs', '30', '--jobs', '6', 'gpu-*'], suite: 'gpu', timeout: 600,
     is_parallel: false)

# ThreadSanitizer cannot see an order that passes through another process, as that of a put and its
# signal does. So windows are tested with threads only.
if get_option('b_sanitize') == 'thread'
  tsan = {'TSAN_OPTIONS': 'halt_on_error=1 atexit_sleep_ms=0 suppressions=' +
                          meson.current_source_dir() / 'unseen_order.txt'}
  foreach world : ['threads-3', 'init-all-4', 'faults-threads']
    test('race_' + world, api, args: 'host-' + world, env: tsan, suite: 'race', timeout: 600)
  endforeach
  foreach world : ['tcp-threads', 'faults-shm', 'faults-tcp', 'faults-double']
    test('race_' + world, api, args: ['--skip', 'window_*', 'host-' + world], env: tsan,
         depends: verbs_double, suite: 'race', timeout: 600)
  endforeach
  test('race_stripes', net_programs['stripes'], env: tsan, suite: 'race', timeout: 600)
  test('race_chaos', chaos, args: ['--runs', '33', '--jobs', '6', 'host-[std]*'], env: tsan,
       depends: verbs_double, suite: 'race', timeout: 600)
  test('race_outages', outages, args: ['--runs', '4', '--jobs', '4', '--longest', '1'], env: tsan,
       depends: verbs_double, suite: 'race', timeout: 600)
  test('race_hard_init', hard_init, args: 'host-tcp-calls-0', env: tsan, suite: 'race', timeout: 600)
endif
