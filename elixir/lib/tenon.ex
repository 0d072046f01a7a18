defmodule Tenon do
  @moduledoc """
  Compiles `Nx.Defn` functions for NVIDIA's and AMD's cards, OpenCL devices and the CPU.

      config :nx,
        default_backend: Tenon.Backend,
        default_defn_options: [compiler: Tenon]

  A compiled function returns once its work is queued, unless it has hooks or runtime calls. Those
  run in the calling process, on tensors of `Nx.BinaryBackend`. Failures are `Tenon.Error`s.

  ## Options

    * `:device` - the device's number, 0 by default. Arguments that are elsewhere are copied to it.

    * `:settings` - Tenon's settings, such as `[backend: :opencl, memory_limit: "8G"]`. They win
      over `config :tenon, settings: [...]`, which wins over the `TENON_*` variables. Each distinct
      list opens its own set of devices, which stays open.

    * `:precision` - `:default`, which lets NVIDIA's cards round the operands of an f32 matmul or
      convolution to tf32, or else `:high` or `:highest`.

    * `:hooks` - a map from the names of hooks to their functions.

    * `:cache` - `false` compiles again, and does not keep the program.
  """

  @behaviour Nx.Defn.Compiler

  alias Nx.Defn.Composite
  alias Tenon.Native.{Cache, Device}
  alias Tenon.Program

  @type device_info :: %{
          id: non_neg_integer,
          backend: String.t(),
          name: String.t(),
          target: String.t(),
          used_bytes: non_neg_integer,
          peak_used_bytes: non_neg_integer,
          reserved_bytes: non_neg_integer,
          limit_bytes: non_neg_integer,
          spilled_bytes: non_neg_integer
        }

  @doc "`Nx.Defn.jit/2` with this compiler."
  @spec jit(function, keyword) :: function
  def jit(fun, opts \\ []), do: Nx.Defn.jit(fun, Keyword.put(opts, :compiler, __MODULE__))

  @doc "Describes the devices that these settings give, and their memory."
  @spec devices(keyword) :: [device_info]
  def devices(settings \\ []), do: settings |> Device.all() |> Enum.map(&Device.describe/1)

  @doc """
  The StableHLO text of a function, for arguments like these tensors or templates.

  It has a parameter for each tensor that the function uses, in their order.
  """
  @spec to_stablehlo(function, [term], keyword) :: String.t()
  def to_stablehlo(fun, args, opts \\ []) do
    fun
    |> Program.trace(args)
    |> Tenon.Lowering.lower(lowering_options(opts))
    |> Map.fetch!(:text)
  end

  @impl true
  def __jit__(key, vars, fun, args_list, opts), do: __compile__(key, vars, fun, opts).(args_list)

  @impl true
  def __compile__(key, vars, fun, opts) do
    device = Device.fetch!(opts)
    hooks = Keyword.get(opts, :hooks, %{})
    lowering = lowering_options(opts)
    compile = fn -> Program.compile(fun.(vars), device, lowering) end

    program =
      if Keyword.get(opts, :cache, true) do
        templates = Enum.map(vars, fn var -> Composite.traverse(var, &%{&1 | data: nil}) end)
        Cache.fetch({key, templates, device.ref, lowering}, compile)
      else
        compile.()
      end

    &Enum.map(&1, fn args -> Program.run(program, args, hooks) end)
  end

  @impl true
  def __partitions_options__(opts) do
    for device <- Device.all(Keyword.get(opts, :settings, [])) do
      Keyword.put(opts, :device, device.id)
    end
  end

  @impl true
  def __to_backend__(opts), do: {Tenon.Backend, Keyword.take(opts, [:device, :settings])}

  defp lowering_options(opts) do
    precision = Keyword.get(opts, :precision, :default)

    if precision not in [:default, :high, :highest] do
      raise ArgumentError,
            "expected :precision to be :default, :high or :highest, got: #{inspect(precision)}"
    end

    hooks = for {name, fun} <- Keyword.get(opts, :hooks, %{}), fun, do: name
    [precision: precision, hooks: Enum.sort(hooks)]
  end
end
