compatibility_page = meson.project_source_root() / 'docs/compatibility.md'

# NVIDIA's device header declares inline functions that it defines only for C++.
test('abi_declarations',
     executable('test_declarations', 'test_declarations.c', dependencies: [nvidia_headers, cmocka],
                c_args: ['-fgnu89-inline', '-Wno-missing-field-initializers']),
     suite: 'unit')

# What a config does to a call cannot be seen on host memory, so that file is linked in as well.
test('abi_calls',
     executable('test_calls', 'test_calls.c', objects: libnccl.extract_objects('coll_config.c'),
                c_args: '-DCOMPATIBILITY_PAGE="@0@"'.format(compatibility_page),
                link_with: [unit_support, libnccl], dependencies: [engine, cmocka]),
     suite: 'unit')

test('abi_encryption',
     executable('test_encryption', 'test_encryption.c', link_with: [unit_support, libnccl],
                dependencies: [engine, cmocka]),
     suite: 'unit', timeout: 120)

test('abi_conf',
     executable('test_conf', 'test_conf.c', '../../src/base/config_sources.c',
                c_args: '-DWEFT_SYSTEM_CONF="system.conf"',
                link_with: unit_support, dependencies: [engine, cmocka]),
     suite: 'unit')

print_settings = executable('print_settings', 'print_settings.c', link_with: libnccl,
                            dependencies: nvidia_headers)
test('abi_lists', find_program('lists.sh'),
     args: [libnccl, exports, compatibility_page, print_settings], suite: 'unit')
