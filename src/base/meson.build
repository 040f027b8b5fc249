engine_sources += files(
  'conf_file.c',
  'config.c',
  'config_sources.c',
  'datatypes.c',
  'debug_subsys.c',
  'derived_settings.c',
  'descriptor.c',
  'environment.c',
  'identity.c',
  'log.c',
  'name_filter.c',
  'pci.c',
  'pci_address.c',
  'random.c',
  'rank_ranges.c',
  'setting_list.c',
  'thread.c',
  'timestamp.c',
  'topo_file.c',
)

cuda_version = cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: header_args).to_int()
configure_file(output: 'toolkit.h', configuration: {
  'WEFT_CUDA_RELEASE': '"@0@.@1@"'.format(cuda_version / 1000, cuda_version % 1000 / 10)})
