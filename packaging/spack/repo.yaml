repo:
  namespace: osc_ucx
