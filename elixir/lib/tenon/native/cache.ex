defmodule Tenon.Native.Cache do
  @moduledoc false
  # Compiled programs, shared by every process. A hit only reads a table. On a miss, one process
  # computes the value while the others that want it wait, and one of them takes over if it fails.
  use GenServer

  @capacity 4096

  @spec start_link(term) :: GenServer.on_start()
  def start_link(_), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @spec fetch(term, (-> value)) :: value when value: var
  def fetch(key, compute) do
    case :ets.lookup_element(__MODULE__, key, 2, nil) do
      {value, last_use} ->
        :atomics.put(last_use, 1, System.monotonic_time())
        value

      nil ->
        exclusively(key, fn -> insert_new(key, compute) end)
    end
  end

  @doc "Calls `fun` when no other process is doing so with the same key."
  @spec exclusively(term, (-> value)) :: value when value: var
  def exclusively(key, fun) do
    lock = GenServer.call(__MODULE__, {:lock, key}, :infinity)

    try do
      fun.()
    after
      GenServer.cast(__MODULE__, {:unlock, lock})
    end
  end

  defp insert_new(key, compute) do
    case :ets.lookup_element(__MODULE__, key, 2, nil) do
      {value, _last_use} ->
        value

      nil ->
        value = compute.()
        last_use = :atomics.new(1, [])
        :atomics.put(last_use, 1, System.monotonic_time())
        :ets.insert(__MODULE__, {key, {value, last_use}})
        if :ets.info(__MODULE__, :size) > @capacity, do: evict_oldest()
        value
    end
  end

  defp evict_oldest do
    :ets.select(__MODULE__, [{{:"$1", {:_, :"$2"}}, [], [{{:"$1", :"$2"}}]}])
    |> Enum.sort_by(fn {_key, last_use} -> :atomics.get(last_use, 1) end)
    |> Enum.take(div(@capacity, 4))
    |> Enum.each(fn {key, _last_use} -> :ets.delete(__MODULE__, key) end)
  end

  # A lock is the monitor of the process that holds it.

  @impl true
  def init(nil) do
    :ets.new(__MODULE__, [:named_table, :public, read_concurrency: true])
    {:ok, %{keys: %{}, waiting: %{}}}
  end

  @impl true
  def handle_call({:lock, key}, from, state) do
    case state.waiting do
      %{^key => others} -> {:noreply, put_in(state.waiting[key], others ++ [from])}
      %{} -> {:noreply, grant(state, key, [from])}
    end
  end

  @impl true
  def handle_cast({:unlock, lock}, state), do: {:noreply, release(state, lock)}

  @impl true
  def handle_info({:DOWN, lock, :process, _, _}, state), do: {:noreply, release(state, lock)}

  defp grant(state, key, []), do: %{state | waiting: Map.delete(state.waiting, key)}

  defp grant(state, key, [{pid, _} = from | others]) do
    lock = Process.monitor(pid)
    GenServer.reply(from, lock)
    %{keys: Map.put(state.keys, lock, key), waiting: Map.put(state.waiting, key, others)}
  end

  defp release(state, lock) do
    Process.demonitor(lock, [:flush])
    {key, state} = pop_in(state.keys[lock])
    grant(state, key, state.waiting[key])
  end
end
