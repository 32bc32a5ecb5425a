# Builds the Python package from this checkout:   rattler-build build --recipe packaging/conda -c conda-forge
package:
  name: osc-ucx
  version: 0.1.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  python:
    version_independent: true
  script:
    - export OSC_UCX_WITH_OMPI=$PREFIX OSC_UCX_WITH_UCX=$PREFIX LIBCLANG_PATH=$BUILD_PREFIX/lib
    - export BINDGEN_EXTRA_CLANG_ARGS="--sysroot=$CONDA_BUILD_SYSROOT"
    - $PYTHON -m pip install --no-deps --no-build-isolation .

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("rust") }}
    - ${{ stdlib("c") }}
    - clang
    - libclang
  host:
    - python 3.11.*
    - python-abi3
    - pip
    - setuptools >=77
    - setuptools-rust >=1.11
    - openmpi 5.0.*
    - ucx
  run:
    - python >=3.11
    - mpi4py >=4.0
    - openmpi
    - ucx

tests:
  - files:
      source:
        - examples/python/sample_store.py
    script:
      - export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      - mpirun --oversubscribe -n 2 python examples/python/sample_store.py --samples 500 --batches 5 > log
      - grep "served by osc-ucx" log
      - osc-ucx check --cflags --libs

about:
  license: BSD-3-Clause
  license_file: LICENSE
  summary: Faster one-sided communication for mpi4py on Open MPI, with notified access and a race checker
