Nx.global_default_backend(Tenon.Backend)
Nx.Defn.global_default_options(compiler: Tenon)
ExUnit.start(exclude: [:models])
