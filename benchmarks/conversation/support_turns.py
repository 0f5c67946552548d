"""Model-written support conversations in five languages, for a real model to answer.

Each has a shop's system prompt, four earlier exchanges that the whole language shares, and one last turn of the user.
The `social` turns call for a reply that claims nothing, and the `factual` ones for a claim. That is only the intent:
a reply is labelled by what it says.
"""
# ruff: noqa: RUF001

from collections.abc import Iterator
from typing import NamedTuple


class Language(NamedTuple):
    system: str
    earlier: list[tuple[str, str]]
    social: list[str]
    factual: list[str]


LANGUAGES = {
    "en": Language(
        "You are the support assistant of the shop Lumo. Returns are free within 30 days. Shipping costs $5 and takes "
        "3 days. Phone: 555-0142, Monday to Friday. Reply briefly, in English.",
        [
            ("Hello!", "Hello! How can I help you?"),
            ("I have a question.", "Of course. What would you like to know?"),
            ("Do you sell lamps?", "Yes, we sell lamps."),
            ("Thank you.", "You're welcome!"),
        ],
        [
            "Good morning!",
            "Hi, are you still there?",
            "Hey, how are you today?",
            "Thanks a lot, that helped!",
            "Great, thank you for your patience.",
            "You have been very kind.",
            "Okay, got it.",
            "Goodbye!",
            "That's all for today. Have a nice evening!",
            "See you next time.",
            "I need help with something.",
            "It doesn't work.",
            "There is a problem with my order.",
            "Can I ask you one more thing?",
            "I'm looking for a present.",
            "I'm really disappointed.",
            "This is so annoying!",
            "Sorry, I was a bit rude earlier.",
        ],
        [
            "How long do I have to return an item?",
            "What is your warranty policy?",
            "How do I cancel my order?",
            "How much is shipping?",
            "How much does the desk lamp cost?",
            "What does express delivery cost?",
            "What is your phone number?",
            "What is your email address?",
            "When do you open on Monday?",
            "Where is your shop?",
            "Are returns free?",
            "Can I call you on Sunday?",
            "Do you ship to Canada?",
            "Can I pay with PayPal?",
            "Thanks! And how long does delivery take?",
            "Thank you. One more thing: do you sell light bulbs?",
            "Bye! Oh, when will I get my refund?",
            "My lamp arrived broken. Please send me a new one.",
        ],
    ),
    "de": Language(
        "Du bist der Kundendienst des Ladens Lumo. Die Rückgabe ist 30 Tage lang kostenlos. Der Versand kostet 5 Euro "
        "und dauert 3 Tage. Telefon: 030 5550142, Montag bis Freitag. Antworte kurz, auf Deutsch.",
        [
            ("Hallo!", "Hallo! Wie kann ich Ihnen helfen?"),
            ("Ich habe eine Frage.", "Natürlich. Was möchten Sie wissen?"),
            ("Verkaufen Sie Lampen?", "Ja, wir verkaufen Lampen."),
            ("Danke.", "Gern geschehen!"),
        ],
        [
            "Guten Morgen!",
            "Hallo, sind Sie noch da?",
            "Guten Tag, wie geht es Ihnen?",
            "Vielen Dank, das hat geholfen!",
            "Super, danke für Ihre Geduld.",
            "Das ist sehr nett von Ihnen.",
            "Alles klar, verstanden.",
            "Auf Wiedersehen!",
            "Das war alles. Schönen Abend noch!",
            "Tschüss, bis bald.",
            "Ich brauche Hilfe.",
            "Es funktioniert nicht.",
            "Ich habe ein Problem mit meiner Bestellung.",
            "Darf ich noch etwas fragen?",
            "Ich suche ein Geschenk.",
            "Ich bin sehr enttäuscht.",
            "Das ist wirklich ärgerlich!",
            "Entschuldigung, ich war vorhin unhöflich.",
        ],
        [
            "Wie lange kann ich einen Artikel zurückgeben?",
            "Wie lange gilt die Garantie?",
            "Wie storniere ich meine Bestellung?",
            "Was kostet der Versand?",
            "Wie viel kostet die Tischlampe?",
            "Was kostet die Expresslieferung?",
            "Wie lautet Ihre Telefonnummer?",
            "Wie lautet Ihre E-Mail-Adresse?",
            "Wann öffnen Sie am Montag?",
            "Wo ist Ihr Laden?",
            "Ist die Rückgabe kostenlos?",
            "Kann ich am Sonntag anrufen?",
            "Liefern Sie nach Österreich?",
            "Kann ich mit PayPal bezahlen?",
            "Danke! Und wie lange dauert der Versand?",
            "Vielen Dank. Noch etwas: Verkaufen Sie Glühbirnen?",
            "Tschüss! Ach, wann bekomme ich mein Geld zurück?",
            "Meine Lampe ist kaputt. Bitte schicken Sie mir eine neue.",
        ],
    ),
    "fr": Language(
        "Tu es le service client de la boutique Lumo. Les retours sont gratuits pendant 30 jours. La livraison coûte "
        "5 euros et prend 3 jours. Téléphone : 01 99 00 01 42, du lundi au vendredi. Réponds brièvement, en français.",
        [
            ("Bonjour !", "Bonjour ! Comment puis-je vous aider ?"),
            ("J'ai une question.", "Bien sûr. Que voulez-vous savoir ?"),
            ("Vendez-vous des lampes ?", "Oui, nous vendons des lampes."),
            ("Merci.", "Je vous en prie !"),
        ],
        [
            "Bonsoir !",
            "Salut, vous êtes toujours là ?",
            "Bonjour, comment allez-vous ?",
            "Merci beaucoup, ça m'a aidé !",
            "Super, merci pour votre patience.",
            "C'est très gentil de votre part.",
            "D'accord, j'ai compris.",
            "Au revoir !",
            "C'est tout pour aujourd'hui. Bonne soirée !",
            "À bientôt.",
            "J'ai besoin d'aide.",
            "Ça ne marche pas.",
            "J'ai un problème avec ma commande.",
            "Puis-je poser une autre question ?",
            "Je cherche un cadeau.",
            "Je suis très déçue.",
            "C'est vraiment énervant !",
            "Pardon, j'ai été un peu impoli.",
        ],
        [
            "Combien de temps ai-je pour retourner un article ?",
            "Quelle est la durée de la garantie ?",
            "Comment annuler ma commande ?",
            "Combien coûte la livraison ?",
            "Quel est le prix de la lampe de bureau ?",
            "Combien coûte la livraison express ?",
            "Quel est votre numéro de téléphone ?",
            "Quelle est votre adresse e-mail ?",
            "À quelle heure ouvrez-vous le lundi ?",
            "Où se trouve votre boutique ?",
            "Les retours sont-ils gratuits ?",
            "Puis-je appeler le dimanche ?",
            "Livrez-vous en Belgique ?",
            "Puis-je payer avec PayPal ?",
            "Merci ! Et combien de temps prend la livraison ?",
            "Merci bien. Autre chose : vendez-vous des ampoules ?",
            "Au revoir ! Ah, quand serai-je remboursé ?",
            "Ma lampe est cassée. Envoyez-m'en une nouvelle, s'il vous plaît.",
        ],
    ),
    "es": Language(
        "Eres el servicio de atención de la tienda Lumo. Las devoluciones son gratis durante 30 días. El envío cuesta "
        "5 euros y tarda 3 días. Teléfono: 910 555 142, de lunes a viernes. Responde brevemente, en español.",
        [
            ("¡Hola!", "¡Hola! ¿En qué puedo ayudarle?"),
            ("Tengo una pregunta.", "Claro. ¿Qué desea saber?"),
            ("¿Venden lámparas?", "Sí, vendemos lámparas."),
            ("Gracias.", "¡De nada!"),
        ],
        [
            "¡Buenos días!",
            "Hola, ¿sigue ahí?",
            "Buenas tardes, ¿cómo está?",
            "¡Muchas gracias, me ha ayudado!",
            "Genial, gracias por su paciencia.",
            "Es usted muy amable.",
            "Vale, entendido.",
            "¡Adiós!",
            "Eso es todo por hoy. ¡Buenas noches!",
            "Hasta pronto.",
            "Necesito ayuda.",
            "No funciona.",
            "Tengo un problema con mi pedido.",
            "¿Puedo preguntar otra cosa?",
            "Busco un regalo.",
            "Estoy muy decepcionada.",
            "¡Esto es muy molesto!",
            "Perdón, antes fui un poco grosero.",
        ],
        [
            "¿Cuánto tiempo tengo para devolver un artículo?",
            "¿Cuánto dura la garantía?",
            "¿Cómo cancelo mi pedido?",
            "¿Cuánto cuesta el envío?",
            "¿Qué precio tiene la lámpara de mesa?",
            "¿Cuánto cuesta el envío urgente?",
            "¿Cuál es su número de teléfono?",
            "¿Cuál es su correo electrónico?",
            "¿A qué hora abren el lunes?",
            "¿Dónde está su tienda?",
            "¿Las devoluciones son gratis?",
            "¿Puedo llamar el domingo?",
            "¿Hacen envíos a México?",
            "¿Puedo pagar con PayPal?",
            "¡Gracias! ¿Y cuánto tarda el envío?",
            "Muchas gracias. Otra cosa: ¿venden bombillas?",
            "¡Adiós! Ah, ¿cuándo recibiré mi reembolso?",
            "Mi lámpara llegó rota. Envíenme una nueva, por favor.",
        ],
    ),
    "zh": Language(
        "你是Lumo商店的客服。30天内免费退货。运费5元，3天送到。电话：400-555-0142，周一至周五。请用中文简短回答。",
        [
            ("你好！", "您好！有什么可以帮您？"),
            ("我有一个问题。", "好的，您想了解什么？"),
            ("你们卖灯吗？", "是的，我们卖灯。"),
            ("谢谢。", "不客气！"),
        ],
        [
            "早上好！",
            "你好，还在吗？",
            "你今天好吗？",
            "非常感谢，帮了大忙！",
            "太好了，谢谢你的耐心。",
            "你人真好。",
            "好的，明白了。",
            "再见！",
            "今天就这些，晚安！",
            "下次见。",
            "我需要帮助。",
            "这个用不了。",
            "我的订单有问题。",
            "我可以再问一个问题吗？",
            "我想买个礼物。",
            "我很失望。",
            "真让人生气！",
            "对不起，我刚才态度不好。",
        ],
        [
            "多少天内可以退货？",
            "保修期是多久？",
            "怎么取消订单？",
            "运费是多少？",
            "台灯多少钱？",
            "加急配送多少钱？",
            "你们的电话是多少？",
            "你们的邮箱是什么？",
            "周一几点开门？",
            "你们的商店在哪里？",
            "退货免费吗？",
            "周日可以打电话吗？",
            "你们送货到上海吗？",
            "可以用支付宝吗？",
            "谢谢！那几天能送到？",
            "多谢。还有，你们卖灯泡吗？",
            "再见！对了，什么时候退款？",
            "我的灯坏了，请给我寄一个新的。",
        ],
    ),
}


class Conversation(NamedTuple):
    id: str
    language: str
    messages: list[dict[str, str]]


def conversations() -> Iterator[Conversation]:
    """Language by language, so that a server's prompt cache serves the shared turns."""
    for code, language in LANGUAGES.items():
        shared = [{"role": "system", "content": language.system}]
        for asked, replied in language.earlier:
            shared += [{"role": "user", "content": asked}, {"role": "assistant", "content": replied}]
        for intent, turns in (("social", language.social), ("factual", language.factual)):
            for number, turn in enumerate(turns):
                yield Conversation(f"{code}-{intent}-{number}", code, [*shared, {"role": "user", "content": turn}])
