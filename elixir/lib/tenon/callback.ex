defmodule Tenon.Callback do
  @moduledoc false
  # The Elixir end of a hook or a runtime call, which has a channel to itself.
  #
  # The program sends the input's tensors one by one, and the last of them calls the function. For
  # a runtime call, the program then receives the output's tensors one by one.

  alias Nx.Defn.Composite
  alias Tenon.Native.{Buffer, Device, Executable, Type}

  @enforce_keys [:fun, :input]
  defstruct [:name, :fun, :input, :output]

  @type t :: %__MODULE__{
          name: atom,
          fun: (Nx.Container.t() -> term) | nil,
          input: Nx.Container.t(),
          output: Nx.Container.t() | nil
        }

  @doc "Runs a program to its end, and calls its callbacks meanwhile."
  @spec run(Executable.t(), [Executable.argument()], %{integer => t}, map) :: [Buffer.t()]
  def run(executable, arguments, callbacks, hooks) do
    answers? = Enum.any?(callbacks, fn {_channel, callback} -> callback.output end)

    Executable.run(executable, arguments, [], fn transfer, pending ->
      handle = fn -> on_host(fn -> handle(transfer, pending, callbacks, hooks) end) end
      if answers?, do: Device.while_waiting(executable.device, handle), else: handle.()
    end)
  end

  # `pending` is what has been sent so far, or is still to be received.
  defp handle({:receive, _channel}, [data | pending], _callbacks, _hooks), do: {data, pending}

  defp handle({:send, channel, data}, pending, callbacks, hooks) do
    callback = Map.fetch!(callbacks, channel)
    pending = [data | pending]

    if length(pending) == Composite.count(callback.input) do
      {input, []} = Composite.traverse(callback.input, Enum.reverse(pending), &fill/2)
      call(callback, input, hooks)
    else
      pending
    end
  end

  defp fill(template, [data | rest]) do
    {Nx.BinaryBackend.from_binary(template, Type.pack(data, template.type), []), rest}
  end

  defp call(%{output: nil} = hook, input, hooks) do
    (hooks[hook.name] || hook.fun).(input)
    []
  end

  defp call(%{output: template, fun: fun}, input, _hooks) do
    output = fun.(input)

    if not Nx.compatible?(template, output) do
      raise "expected the runtime_call function to match the given output template " <>
              "#{inspect(template)}, got: #{inspect(output)}"
    end

    for leaf <- Composite.flatten_list([output]) do
      tensor = Nx.to_tensor(leaf)
      tensor |> Nx.to_binary() |> Type.unpack(tensor.type)
    end
  end

  # Work for the device would wait for the end of the run.
  defp on_host(fun) do
    options = Nx.Defn.default_options(compiler: Nx.Defn.Evaluator)

    try do
      Nx.with_default_backend(Nx.BinaryBackend, fun)
    after
      Nx.Defn.default_options(options)
    end
  end
end
