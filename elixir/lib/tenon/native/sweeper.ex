defmodule Tenon.Native.Sweeper do
  @moduledoc false
  # Frees the buffers and executables that the VM has collected. c_src/handle.c wakes it by name.
  use GenServer

  alias Tenon.Native.NIF

  # A busy device frees its own garbage, and sweeping at once would only slow its small ops.
  @delay_ms 10

  @spec start_link(term) :: GenServer.on_start()
  def start_link(_), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @impl true
  def init(nil), do: {:ok, NIF.sweep()}

  @impl true
  def handle_info(:sweep, _) do
    Process.sleep(@delay_ms)
    {:noreply, NIF.sweep()}
  end
end
