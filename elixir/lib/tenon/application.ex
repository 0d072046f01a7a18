defmodule Tenon.Application do
  @moduledoc false
  use Application

  @impl true
  def start(_type, _args) do
    Supervisor.start_link([Tenon.Native.Sweeper, Tenon.Native.Cache], strategy: :one_for_one)
  end
end
