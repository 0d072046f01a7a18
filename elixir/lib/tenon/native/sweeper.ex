defmodule Tenon.Native.Sweeper do
  @moduledoc false
  # Frees the buffers and executables that the VM has collected. c_src/handle.c wakes it by name.
  use GenServer

  alias Tenon.Native.NIF

  @spec start_link(term) :: GenServer.on_start()
  def start_link(_), do: GenServer.start_link(__MODULE__, nil, name: __MODULE__)

  @impl true
  def init(nil), do: {:ok, NIF.sweep()}

  @impl true
  def handle_info(:sweep, _), do: {:noreply, NIF.sweep()}
end
