/** Texts about cats point one way, and all others the other way. */
export const embed = async (texts: string[]) =>
  texts.map((text) => (/cat|kitten/.test(text) ? [1, 0] : [0, 1]));
