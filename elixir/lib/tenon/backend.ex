defmodule Tenon.Backend do
  @moduledoc """
  An `Nx.Backend` whose tensors are on one of Tenon's devices.

      Nx.tensor([1.0, 2.0], backend: {Tenon.Backend, device: 1})

  It takes the options `:device` and `:settings`, which `Tenon` describes. Each op is a program that
  is compiled on first use, and runs on the device of its first operand that has been placed on one.
  """

  @behaviour Nx.Backend

  alias Nx.Defn.{Composite, Expr}
  alias Nx.Tensor, as: T
  alias Tenon.Native.{Buffer, Cache, Device, Executable, Type}
  alias Tenon.Program

  # A number, such as the 2 of `Nx.multiply(x, 2)`, stays a bitstring and goes with each run.
  @enforce_keys [:state, :device]
  defstruct @enforce_keys

  @type t :: %__MODULE__{state: Buffer.t() | bitstring, device: Device.t()}

  # Below this, reading a whole tensor costs less than compiling a slice of it.
  @least_sliced_bytes 16 * 1024 * 1024

  @impl true
  def init(opts), do: Keyword.validate!(opts, [:device, :settings])

  ## Creation

  @impl true
  def constant(%T{shape: {}} = out, number, opts) do
    data = out |> Nx.BinaryBackend.constant(number, []) |> Nx.to_binary()
    %{out | data: %__MODULE__{state: data, device: Device.fetch!(opts)}}
  end

  def constant(out, number, opts) do
    broadcast(out, constant(%{out | shape: {}, names: []}, number, opts), out.shape, [])
  end

  @impl true
  def from_binary(out, data, opts), do: upload(out, data, Device.fetch!(opts))

  @impl true
  def eye(out, opts), do: eager(:eye, out, [[]], Device.fetch!(opts))

  @impl true
  def iota(out, axis, opts), do: eager(:iota, out, [axis, []], Device.fetch!(opts))

  defp upload(out, data, device), do: place(out, Buffer.upload(data, out.type, out.shape, device))

  defp place(out, buffer), do: %{out | data: %__MODULE__{state: buffer, device: buffer.device}}

  ## Transfers

  @impl true
  def to_binary(%T{type: {_, bits}} = tensor, limit) do
    tensor = Nx.devectorize(tensor)
    size = Nx.size(tensor)

    if (size - limit) * bits > 8 * @least_sliced_bytes and limit > 0 do
      key = {:first, limit}
      tensor |> composed(key, &(&1 |> Nx.flatten() |> Nx.slice([0], [limit]))) |> read()
    else
      kept_bits = min(size, limit) * bits
      <<kept::bitstring-size(^kept_bits), _::bitstring>> = read(tensor)
      kept
    end
  end

  defp read(%T{data: %{state: %Buffer{} = buffer}, type: type}), do: Buffer.download(buffer, type)
  defp read(%T{data: %{state: data}}), do: data

  @impl true
  def backend_copy(tensor, __MODULE__, opts) do
    device = Device.fetch!(opts)

    case tensor.data.state do
      %Buffer{} = buffer -> place(tensor, Buffer.copy(buffer, tensor.type, tensor.shape, device))
      _number -> put_in(tensor.data.device, device)
    end
  end

  def backend_copy(tensor, Nx.Tensor, opts), do: backend_copy(tensor, Nx.BinaryBackend, opts)
  def backend_copy(tensor, backend, opts), do: backend.from_binary(tensor, read(tensor), opts)

  @impl true
  def backend_transfer(tensor, backend, opts) do
    if backend == __MODULE__ and Device.fetch!(opts) == tensor.data.device do
      tensor
    else
      copy = backend_copy(tensor, backend, opts)
      backend_deallocate(tensor)
      copy
    end
  end

  @impl true
  def backend_deallocate(%T{data: %{state: %Buffer{} = buffer}}), do: Buffer.deallocate(buffer)
  def backend_deallocate(_number), do: :ok

  @impl true
  def from_pointer(_pointer, _type, _shape, _backend_opts, _opts), do: refuse_pointers()

  @impl true
  def to_pointer(_tensor, _opts), do: refuse_pointers()

  defp refuse_pointers do
    raise ArgumentError, "Tenon.Backend has no pointers; use Nx.to_binary/1 and Nx.from_binary/2"
  end

  @impl true
  def inspect(%T{data: %{state: %Buffer{ref: ref}}}, _opts) when node(ref) != node() do
    "Tenon.Backend on #{node(ref)}"
  end

  def inspect(tensor, opts) do
    limit = if opts.limit == :infinity, do: Nx.flat_size(tensor), else: opts.limit + 1
    Nx.Backend.inspect(tensor, to_binary(tensor, limit), opts)
  end

  @impl true
  def to_batched(out, tensor, opts) do
    {size, rows} = {elem(out.shape, 0), elem(tensor.shape, 0)}
    count = if opts[:leftover] == :repeat, do: div(rows + size - 1, size), else: div(rows, size)

    Stream.map(0..(count - 1)//1, fn batch ->
      case rows - batch * size do
        left when left >= size ->
          Nx.slice_along_axis(tensor, batch * size, size)

        left ->
          last = Nx.slice_along_axis(tensor, batch * size, left)
          Nx.concatenate([last, Nx.slice_along_axis(tensor, 0, size - left)])
      end
    end)
  end

  @doc false
  @spec argument(Nx.Tensor.t(), Device.t()) :: Executable.argument()
  def argument(%T{data: %__MODULE__{state: %Buffer{device: device} = buffer}}, device), do: buffer

  def argument(%T{data: %__MODULE__{state: %Buffer{} = buffer}} = tensor, device) do
    Buffer.copy(buffer, tensor.type, Nx.devectorize(tensor).shape, device)
  end

  def argument(%T{data: %__MODULE__{state: data}, type: type}, _device),
    do: Type.unpack(data, type)

  def argument(%T{data: %Expr{}} = tensor, _device) do
    raise ArgumentError,
          "cannot pass a tensor expression as argument to defn, got: #{Kernel.inspect(tensor)}"
  end

  def argument(tensor, _device), do: tensor |> Nx.to_binary() |> Type.unpack(tensor.type)

  ## Ops

  # Starts are arguments, so that one program serves every position.
  @impl true
  def slice(out, tensor, starts, lengths, strides) do
    eager(:slice, out, [tensor, Enum.map(starts, &start/1), lengths, strides])
  end

  @impl true
  def put_slice(out, tensor, starts, slice) do
    eager(:put_slice, out, [tensor, Enum.map(starts, &start/1), slice])
  end

  defp start(%T{} = start), do: start

  defp start(start),
    do: Nx.BinaryBackend.constant(%T{type: {:s, 64}, shape: {}, names: []}, start, [])

  # Only Nx's own blocks are known to depend on nothing but their struct and their arguments.
  @impl true
  def block(%module{} = struct, _output, args, fun) do
    if String.starts_with?(Atom.to_string(module), "Elixir.Nx.Block.") do
      composed(args, struct, &Expr.block(struct, nil, &1, fun))
    else
      apply(fun, [struct | args])
    end
  end

  defined = Module.definitions_in(__MODULE__)

  for {op, arity} <- Nx.Backend.behaviour_info(:callbacks) -- defined do
    [out | args] = Macro.generate_arguments(arity, __MODULE__)

    @impl true
    def unquote(op)(unquote(out), unquote_splicing(args)) do
      eager(unquote(op), unquote(out), unquote(args))
    end
  end

  defp eager(op, out, args, device \\ nil) do
    {pattern, tensors} = map_tensors(args, [], &{{T, &1.type, &1.shape}, [&1 | &2]})
    key = {op, out.type, out.shape, pattern}
    result = run(key, args, Enum.reverse(tensors), device, &apply(Expr, op, [out | &1]))
    %{out | data: result.data}
  end

  # For a function of several ops, whose result may take its names from the arguments.
  defp composed(args, key, fun) do
    {pattern, tensors} = map_tensors(args, [], &{%{&1 | data: nil}, [&1 | &2]})
    run({key, pattern}, args, Enum.reverse(tensors), nil, fun)
  end

  # Runs `fun`, which takes `args` with expressions in place of their `tensors`.
  defp run(key, args, tensors, device, fun) do
    device = device || device_of(tensors)

    Cache.fetch({key, device.ref}, fn ->
      traced = fn parameters ->
        parameters = Composite.flatten_list([parameters])

        args
        |> map_tensors(parameters, fn _, [next | rest] -> {next, rest} end)
        |> elem(0)
        |> fun.()
      end

      traced |> Program.trace([List.to_tuple(tensors)]) |> Program.compile(device)
    end)
    |> Program.run(tensors)
  end

  defp map_tensors(%T{} = tensor, acc, fun), do: fun.(tensor, acc)

  defp map_tensors(list, acc, fun) when is_list(list) do
    Enum.map_reduce(list, acc, &map_tensors(&1, &2, fun))
  end

  defp map_tensors(other, acc, _fun), do: {other, acc}

  defp device_of(tensors) do
    own = for %T{data: %__MODULE__{} = data} <- tensors, do: data
    Enum.find(own, hd(own), &is_struct(&1.state, Buffer)).device
  end
end
