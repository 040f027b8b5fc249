plugin_double_core = static_library('plugin_double', 'double.c', pic: true,
                                    gnu_symbol_visibility: 'hidden')
plugin_doubles = []
foreach version : ['8', '9', '10', '11', '12']
  plugin_doubles += shared_library('nccl-net-double' + version, 'exports.c',
                                   c_args: '-DVERSION=' + version, link_with: plugin_double_core,
                                   gnu_symbol_visibility: 'hidden')
endforeach
# Once this is loaded, a search for libnccl-net.so finds it.
default_double = shared_module('nccl-net-default', 'exports.c', c_args: '-DVERSION=11',
                               link_with: plugin_double_core, gnu_symbol_visibility: 'hidden',
                               link_args: '-Wl,-soname,libnccl-net.so')

on_plugin = {'LD_LIBRARY_PATH': meson.current_build_dir(), 'NCCL_NET': 'Double'}

test('plugin_contract_8', net_programs['contract'],
     env: on_plugin + {'NCCL_NET_PLUGIN': 'double8', 'WEFT_TEST_DOUBLE': 'busy=0'},
     depends: plugin_doubles, suite: 'net', timeout: 120)
test('plugin_contract_12', net_programs['contract'],
     env: on_plugin + {'NCCL_NET_PLUGIN': 'double12', 'WEFT_TEST_DOUBLE': 'max=20000'},
     depends: plugin_doubles, suite: 'net', timeout: 120)
foreach name, program : window_programs
  test('plugin_' + name, program, env: on_plugin + {'NCCL_NET_PLUGIN': 'double11'},
       depends: plugin_doubles, suite: 'net', timeout: 120)
endforeach
test('plugin',
     executable('test_plugin', 'test_plugin.c', link_with: [net_support, unit_support],
                dependencies: [engine, cmocka]),
     env: on_plugin, depends: [plugin_doubles, default_double], suite: 'net', timeout: 120)
