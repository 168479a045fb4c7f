return answer_write(apply(1, micros))
