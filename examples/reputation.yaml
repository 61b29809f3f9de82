# Keeps a score per user. A post earns points, and a repost passes a tenth of the reposter's score to the
# author. A call sees only its own key's slate, so the gift travels as an event, back into the same step.
#
#   slatemill run examples/reputation.yaml --listen 127.0.0.1:8080
#   curl -d '{"user": "ada", "repostOf": "bo"}' localhost:8080/v1/sources/posts
#   curl localhost:8080/v1/slates/scores
apiVersion: slatemill.dev/v1alpha1
kind: StreamJob
metadata:
  name: reputation
spec:
  sources:
    - {name: history, files: {path: examples/data/posts/}, key: user}
    - {name: posts, http: {}, key: user}
  steps:
    - name: scores
      from: [history, posts, scores.gifts]
      update: {python: "app:score"}
      outputs: [gifts]
  onError: deadLetter
  files:
    app.py: |
      def score(event, slate, ctx):
          points = slate or 0
          if event.stream == "scores.gifts":
              return points + event.value
          if "repostOf" in event.value:
              gift = points // 10
              ctx.emit(event.value["repostOf"], gift, to="gifts")
              return points - gift
          return points + 100
