// A wrong op, with a location as JAX writes them.
#inner = loc("model.py":12:8 to :30)
#outer = loc("train.py":40:4)
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.custom_call @Qr(%x) : (tensor<f32>) -> tensor<f32>
      loc("jit(step)/mystery"(callsite("layer"(#inner) at "step"(#outer))))
  return %0 : tensor<f32>
}
