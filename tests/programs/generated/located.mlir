#loc2 = loc("-":4:17)
"builtin.module"() ({
  "func.func"() <{function_type = (tensor<f32>) -> tensor<f32>, sym_name = "main"}> ({
  ^bb0(%arg0: tensor<f32> loc("-":4:17)):
    %0 = "stablehlo.custom_call"(%arg0) <{call_target_name = "Qr"}> : (tensor<f32>) -> tensor<f32> loc(#loc9)
    "func.return"(%0) : (tensor<f32>) -> () loc(#loc5)
  }) : () -> () loc(#loc1)
}) : () -> () loc(#loc)
#loc = loc("-":0:0)
#loc1 = loc("-":4:1)
#loc3 = loc("model.py":12:8 to :30)
#loc4 = loc("train.py":40:4)
#loc5 = loc("-":7:3)
#loc6 = loc("layer"(#loc3))
#loc7 = loc("step"(#loc4))
#loc8 = loc(callsite(#loc6 at #loc7))
#loc9 = loc("jit(step)/mystery"(#loc8))
