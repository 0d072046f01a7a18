defmodule Tenon.Native.Device do
  @moduledoc false
  # A device of a client. Each distinct list of settings opens one client, which is never closed.

  alias Tenon.Native.{Cache, NIF}

  @enforce_keys [:ref, :id, :client]
  defstruct @enforce_keys

  @type t :: %__MODULE__{ref: reference, id: non_neg_integer, client: reference}

  # How long a collection waits for processes that are busy in native code.
  @collection_timeout_ms 1000

  @doc "The devices that these settings give, on top of the application's."
  @spec all(keyword) :: [t]
  def all(settings \\ []) do
    settings = :tenon |> Application.get_env(:settings, []) |> Keyword.merge(settings)
    key = {__MODULE__, Enum.sort(settings)}

    :persistent_term.get(key, nil) ||
      Cache.exclusively(key, fn -> :persistent_term.get(key, nil) || open(key, settings) end)
  end

  defp open(key, settings) do
    refs = NIF.open(for {name, value} <- settings, do: {to_string(name), to_string(value)})
    devices = Enum.with_index(refs, &%__MODULE__{ref: &1, id: &2, client: hd(refs)})
    :persistent_term.put(key, devices)
    devices
  end

  @doc "The device that the options `:device` and `:settings` name."
  @spec fetch!(keyword) :: t
  def fetch!(opts) do
    devices = all(Keyword.get(opts, :settings, []))
    id = Keyword.get(opts, :device, 0)

    Enum.find(devices, &(&1.id == id)) ||
      raise ArgumentError, "expected a :device below #{length(devices)}, got: #{inspect(id)}"
  end

  @spec describe(t) :: map
  def describe(device), do: Map.put(NIF.describe(device.ref), :id, device.id)

  @doc """
  Calls a NIF that needs memory, and collects garbage when that asks to or runs out.

  c_src/device.c decides when to ask.
  """
  @spec allocate(t, (may_ask? :: boolean -> result)) :: result when result: var
  def allocate(device, nif) do
    ensure_free!(device)

    try do
      nif.(true)
    rescue
      error in Tenon.Error ->
        if error.reason != :out_of_memory, do: reraise(error, __STACKTRACE__)
        collect_own(device, 0)
        collect_all(device)
        nif.(false)
    else
      {:collect, needed_bytes} ->
        if collect_own(device, needed_bytes) == :tight, do: collect_all(device)
        nif.(false)

      result ->
        result
    end
  end

  # The VM runs destructors when the scheduler next changes processes.
  defp collect_own(device, needed_bytes) do
    :erlang.garbage_collect()
    :erlang.yield()
    NIF.settle(device.ref, needed_bytes)
  end

  # Any process may have been sent a tensor. A task asks them, so that late answers go nowhere.
  defp collect_all(device) do
    {pid, monitor} = spawn_monitor(fn -> Process.list() |> List.delete(self()) |> collect() end)

    receive do
      {:DOWN, ^monitor, :process, ^pid, _} -> NIF.settle(device.ref, 0)
    end
  end

  defp collect(pids) do
    Enum.each(pids, &:erlang.garbage_collect(&1, async: &1))
    deadline = System.monotonic_time(:millisecond) + @collection_timeout_ms

    for _ <- pids do
      receive do
        {:garbage_collect, _pid, _result} -> :ok
      after
        max(deadline - System.monotonic_time(:millisecond), 0) -> :ok
      end
    end
  end

  @doc "Calls `fun` while the device waits for this process, which must then not wait for it."
  @spec while_waiting(t, (-> result)) :: result when result: var
  def while_waiting(device, fun) do
    Process.put({__MODULE__, device.ref}, :waiting)
    fun.()
  after
    Process.delete({__MODULE__, device.ref})
  end

  @spec ensure_free!(t) :: :ok
  def ensure_free!(device) do
    if Process.get({__MODULE__, device.ref}) do
      raise Tenon.Error,
        reason: :failed_precondition,
        message:
          "in a program with an Nx.runtime_call, a callback cannot use the device that waits " <>
            "for the answer; give it tensors on Nx.BinaryBackend, or on another device"
    end

    :ok
  end
end
