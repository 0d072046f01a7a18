defmodule Tenon.Callback do
  @moduledoc false
  # The Elixir end of a hook or a runtime call, which has a channel to itself.
  #
  # The program sends the input's tensors one by one, and the last of them calls the function. For
  # a runtime call, the program then receives the output's tensors one by one.

  alias Nx.Defn.Composite
  alias Tenon.Native.{Device, Executable, Type}

  @enforce_keys [:fun, :input]
  defstruct [:name, :fun, :input, :output]

  @type t :: %__MODULE__{
          name: atom,
          fun: (Nx.Container.t() -> term) | nil,
          input: Nx.Container.t(),
          output: Nx.Container.t() | nil
        }

  @doc "Answers a transfer. `pending` is what has been sent so far, or is still to be received."
  @spec handle(Executable.transfer(), [binary], %{integer => t}, map, Device.t()) ::
          [binary] | {binary, [binary]}
  def handle({:receive, _channel}, [data | pending], _callbacks, _hooks, _device) do
    {data, pending}
  end

  def handle({:send, channel, data}, pending, callbacks, hooks, device) do
    callback = Map.fetch!(callbacks, channel)
    pending = [data | pending]

    if length(pending) == Composite.count(callback.input) do
      {input, []} = Composite.traverse(callback.input, Enum.reverse(pending), &fill/2)
      call(callback, input, hooks, device)
    else
      pending
    end
  end

  defp fill(template, [data | rest]) do
    {Nx.BinaryBackend.from_binary(template, Type.pack(data, template.type), []), rest}
  end

  defp call(%{output: nil} = hook, input, hooks, _device) do
    (hooks[hook.name] || hook.fun).(input)
    []
  end

  defp call(%{output: template, fun: fun}, input, _hooks, device) do
    Device.while_waiting(device, fn ->
      output = off_device(fn -> fun.(input) end)

      if not Nx.compatible?(template, output) do
        raise "expected the runtime_call function to match the given output template " <>
                "#{inspect(template)}, got: #{inspect(output)}"
      end

      for leaf <- Composite.flatten_list([output]) do
        tensor = off_device(fn -> Nx.to_tensor(leaf) end)
        tensor |> Nx.to_binary() |> Type.unpack(tensor.type)
      end
    end)
  end

  # The device is in the middle of the run, so it cannot be what the function computes on.
  defp off_device(fun) do
    options = Nx.Defn.default_options()
    Nx.Defn.default_options(compiler: Nx.Defn.Evaluator)

    try do
      Nx.with_default_backend(Nx.BinaryBackend, fun)
    after
      Nx.Defn.default_options(options)
    end
  end
end
