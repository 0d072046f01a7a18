defmodule Tenon.Native.Buffer do
  @moduledoc false
  # An array on a device. It is freed when it is deallocated, or when no process refers to it.

  alias Tenon.Native.{Device, NIF, Type}

  @enforce_keys [:ref, :device]
  defstruct @enforce_keys

  @type t :: %__MODULE__{ref: reference, device: Device.t()}

  @spec upload(bitstring, Type.t(), tuple, Device.t()) :: t
  def upload(data, type, shape, device) do
    array = {Type.to_dtype(type), Tuple.to_list(shape)}
    data = Type.unpack(data, type)
    ref = Device.allocate(device, &NIF.upload(device.ref, array, data, &1))
    %__MODULE__{ref: ref, device: device}
  end

  @spec download(t, Type.t()) :: bitstring
  def download(buffer, type) do
    Device.ensure_free!(buffer.device)
    tag = make_ref()
    NIF.download(buffer.ref, tag)

    receive do
      {^tag, {:done, data}} -> Type.pack(data, type)
      {^tag, {:failed, error}} -> raise error
    end
  end

  @spec copy(t, Type.t(), tuple, Device.t()) :: t
  def copy(%{device: %{client: client}} = buffer, _type, _shape, %{client: client} = device) do
    Device.ensure_free!(buffer.device)
    ref = Device.allocate(device, &NIF.clone(buffer.ref, device.ref, &1))
    %__MODULE__{ref: ref, device: device}
  end

  def copy(buffer, type, shape, device),
    do: buffer |> download(type) |> upload(type, shape, device)

  @spec deallocate(t) :: :ok | :already_deallocated
  def deallocate(buffer), do: NIF.deallocate(buffer.ref)
end
