choice = run_command(find_program('choose_archs.py'), nvcc.full_path(), get_option('gpu_archs'),
                     check: false)
if choice.returncode() != 0
  error(choice.stderr().strip())
endif
choice = choice.stdout().split('\n')
gpu_archs = choice[0].split()
ptx_archs = choice[1].split()
if get_option('kernels') == ''
  # packaging/backend.py shows this message to pip's user.
  message(choice[2])
endif

nvcc_args = ['-std=c++17', '-O3', '-fmad=false', '-Xfatbin', '-compress-all', '--threads', '0',
             '-I' + meson.project_source_root() / 'include',
             '-I' + meson.project_source_root() / 'src']
if get_option('werror')
  nvcc_args += ['-Werror', 'all-warnings']
endif
foreach arch : gpu_archs
  nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
endforeach
# PTX, for the driver to compile on any other GPU.
foreach arch : ptx_archs
  nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(arch)
endforeach

ptxas_reports = []
foreach name : ['kernels', 'rma', 'copy_engines']
  if name == 'kernels' and get_option('kernels') != ''
    fatbin = files(get_option('kernels'))
  else
    compiled = custom_target(
      name + '-fatbin', input: name + '.cu', output: [name + '.fatbin', name + '.ptxas.txt'],
      depfile: name + '.d',
      command: ['sh', files('run_nvcc.sh'), '@OUTPUT1@', nvcc, nvcc_args, '-fatbin',
                '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT0@', '@INPUT@'])
    fatbin = compiled[0]
    ptxas_reports += compiled[1]
  endif

  # Meson's `capture` would not rewrite an unchanged file, so the old kernels would stay embedded.
  engine_sources += custom_target(
    name + '-assembly', input: [files('embed.S.in'), fatbin], output: name + '.S',
    command: ['sh', '-c', 'sed "s|FATBIN_NAME|$4|; s|FATBIN_PATH|$2|" "$1" >"$3"', 'embed',
              '@INPUT0@', '@INPUT1@', '@OUTPUT@', 'weft_' + name + '_fatbin'])
endforeach
