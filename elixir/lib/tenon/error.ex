defmodule Tenon.Error do
  @moduledoc """
  A failure that Tenon reported.

  Work runs in the background, so its failure may be raised by a later call that reads its results.
  """

  @type reason ::
          :out_of_memory
          | :invalid_argument
          | :failed_precondition
          | :unimplemented
          | :unavailable
          | :not_found
          | :deadline_exceeded
          | :internal

  @type t :: %__MODULE__{reason: reason, message: String.t()}

  defexception [:reason, :message]
end
