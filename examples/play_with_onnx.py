"""Export a policy, and play it with ONNX Runtime alone. Needs the extra onnx, and onnxruntime."""

import gymnasium
import onnxruntime

import gmac_dist

run = gmac_dist.train("CartPole-v1", target_score=200, workers=0)
session = onnxruntime.InferenceSession(gmac_dist.export(run.path, checkpoint="best"))

env = gymnasium.make("CartPole-v1")
(observation, _), score, over = env.reset(seed=0), 0.0, False
while not over:
    (actions,) = session.run(["action"], {"observation": observation[None]})
    observation, reward, terminated, truncated, _ = env.step(actions[0])
    score, over = score + reward, terminated or truncated
print("score", score)
