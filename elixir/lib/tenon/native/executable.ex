defmodule Tenon.Native.Executable do
  @moduledoc false
  # A StableHLO program, compiled for a device.

  alias Tenon.Native.{Buffer, Device, NIF}

  @enforce_keys [:ref, :device]
  defstruct @enforce_keys

  @type t :: %__MODULE__{ref: reference, device: Device.t()}

  @typedoc "A binary is uploaded for the one run."
  @type argument :: Buffer.t() | binary

  @type transfer :: {:send, channel :: integer, binary} | {:receive, channel :: integer}

  @spec compile(String.t(), Device.t()) :: t
  def compile(text, device), do: %__MODULE__{ref: NIF.compile(device.ref, text), device: device}

  @doc "Starts a run, whose results may be used at once."
  @spec run(t, [argument]) :: [Buffer.t()]
  def run(executable, arguments), do: executable |> start(arguments, nil) |> elem(0)

  @doc """
  Runs a program that has transfers to its end, and reduces over them in this process.

  For a `:send`, `handle` returns the next state, and for a `:receive` the data and the next state.
  If it raises, the run stops at its next transfer.
  """
  @spec run(t, [argument], state, (transfer, state -> state | {binary, state})) :: [Buffer.t()]
        when state: var
  def run(executable, arguments, state, handle) do
    tag = make_ref()
    {results, request} = start(executable, arguments, tag)

    try do
      serve(tag, request, state, handle)
    catch
      kind, reason ->
        NIF.cancel(request)
        serve(tag, request, nil, nil)
        :erlang.raise(kind, reason, __STACKTRACE__)
    else
      {:done, _} -> results
      {:failed, error} -> raise error
    end
  end

  defp start(%{ref: ref, device: device}, arguments, tag) do
    arguments = Enum.map(arguments, &with(%Buffer{ref: ref} <- &1, do: ref))
    {refs, request} = Device.allocate(device, &NIF.execute(ref, arguments, tag, &1))
    {Enum.map(refs, &%Buffer{ref: &1, device: device}), request}
  end

  defp serve(tag, request, state, handle) do
    receive do
      {^tag, {kind, _} = outcome} when kind in [:done, :failed] ->
        outcome

      {^tag, _transfer} when handle == nil ->
        serve(tag, request, state, handle)

      {^tag, {:send, _channel, _data} = transfer} ->
        serve(tag, request, handle.(transfer, state), handle)

      {^tag, {:receive, _channel} = transfer} ->
        {data, state} = handle.(transfer, state)
        NIF.reply(request, data)
        serve(tag, request, state, handle)
    end
  end
end
